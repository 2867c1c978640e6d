"""A worker process, as a pool starts it."""

from onnxplain.workers.process import start

if options := start():
    # Only now, so that the libraries load under the limit on memory and at the worker's own priority.
    from onnxplain.workers.handlers import HANDLERS
    from onnxplain.workers.loop import serve

    serve(HANDLERS, options)
