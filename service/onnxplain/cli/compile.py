"""`onnxplain compile`"""


def compile() -> None:
    """Compile the kernels now, as an image's build does, and not at the service's first start."""
    from onnxplain.worker import warm_up

    warm_up.for_requests()
    warm_up.for_jobs()
