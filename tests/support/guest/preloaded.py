"""Run in the guest as `fusionpy` is, this imports the command, and then runs it whenever it is told to.

Emulation makes the imports take seconds. A line of input is `start`, or the name of a signal for the running command.
"""

import os
import signal
import sys

from fusionpy.cli import main

if __name__ == "__main__":
    for line in sys.stdin:
        if line == "start\n":
            if (child := os.fork()) == 0:
                main()
        else:
            os.kill(child, signal.Signals[line.strip()])
            os.waitpid(child, os.WUNTRACED)
            print("Signalled.", flush=True)
