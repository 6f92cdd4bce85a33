"""Runs snippets for `jaxlib_client.py`, in a fork that is replaced when it aborts or is used up."""

import os
import pickle
import re
import resource
import sys
import traceback

USED_UP = 3  # the exit code of a fork that has answered, and must not be used again


def answer_requests(replies, hlo):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while sys.stdin.buffer.peek(1):
        code, variables = pickle.load(sys.stdin.buffer)
        try:
            exec(code, names := {**variables, "_hlo": hlo})
            reply = pickle.dumps((True, names["result"]))
        except Exception:
            reply = pickle.dumps((False, traceback.format_exc()))
        replies.write(reply)
        replies.flush()
        # Reading and printing modules leaves no state behind, but JAX's back ends and hooks do.
        if re.search(r"import .*\bjax", code):
            return USED_UP
    return 0


def serve(replies):
    try:
        import jax  # once, for all the forks
        from jaxlib import _hlo
    except ImportError:
        pickle.dump(None, replies)
        return
    pickle.dump(jax.__version_info__[:3], replies)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        replies.flush()
        if not os.fork():
            try:
                os._exit(answer_requests(replies, _hlo))
            finally:
                os._exit(0)  # the client has gone
        code = os.waitstatus_to_exitcode(os.wait()[1])
        if code == 0:
            return
        if code != USED_UP:
            pickle.dump((False, "jaxlib aborted"), replies)


if __name__ == "__main__":
    with open(os.dup(1), "wb") as stream:
        os.dup2(2, 1)
        serve(stream)
