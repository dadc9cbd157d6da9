"""The engine of `graphc.distributed`: a job's ranks, and their messages. It knows arrays, and no graphs."""
