"""A worker process, as a pool starts it."""

from onnxplain.worker.confinement import start

if options := start():
    # Only now, so that the libraries load under the limit on memory and at the worker's own priority.
    from onnxplain.worker.handlers import HANDLERS
    from onnxplain.worker.loop import serve

    serve(HANDLERS, options)
