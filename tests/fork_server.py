"""Imports TensorFlow and the package once, then forks a child for each job on standard input.

TensorFlow starts its threads at its first op, and none has run here, so forking is safe. The second
argument is code that runs once, and whose names each job sees.
"""

import gc
import json
import os
import signal
import sys
import traceback

import tensorflow  # noqa: F401

import tf_serialize as tfs

folder, names = sys.argv[1], {"tfs": tfs, "os": os, "sys": sys, "__name__": "__main__"}
exec(sys.argv[2], names)
# Otherwise each child's first collection would visit, and so copy, all of TensorFlow's objects.
gc.freeze()
for line in sys.stdin:
    pid = os.fork()
    if pid == 0:
        for descriptor in (1, 2):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            os.dup2(os.open(f"{folder}/{descriptor}", flags), descriptor)
        signal.alarm(250)
        sys.argv = json.loads(line)
        status = 0
        try:
            exec(sys.argv[0], names)
        except SystemExit as ending:
            status = ending.code or 0
        except BaseException as error:
            print(*traceback.format_exception_only(error), end="", file=sys.stderr)
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
