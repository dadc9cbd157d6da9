"""Takes a file apart and puts it together again, from the manual's description alone."""

import json
import struct
import zlib


def parts_of(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content, 16)
    return json.loads(content[32 : 32 + length]), content[32 + length :]


def write_parts(path, table, arrays, version=1):
    text = table if isinstance(table, bytes) else json.dumps(table).encode()
    header = struct.pack("<IIQQ", version, zlib.crc32(text + arrays), len(text), len(arrays))
    path.write_bytes(b"\x89graphc\n" + header + text + arrays)
