"""Imports the package once, then forks a child for each job on standard input.

The second argument is code that runs once, and whose names each job sees. It may import TensorFlow,
which starts its threads only at its first op, so that forking is safe.
"""

import gc
import json
import os
import signal
import sys
import traceback

import tf_serialize as tfs

folder, names = sys.argv[1], {"tfs": tfs, "os": os, "sys": sys, "__name__": "__main__"}
gc.disable()
exec(sys.argv[2], names)
# Otherwise each child's first collection would visit, and so copy, all the libraries' objects.
gc.freeze()
gc.enable()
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
