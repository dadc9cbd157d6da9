class Variants:
    pass
