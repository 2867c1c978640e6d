"""The function that answers each message."""

from onnxplain.contract import messages
from onnxplain.jobs import intake, results, steps
from onnxplain.workers import tasks, warm_up

HANDLERS = [
    messages.WarmUp.handled_by(warm_up.warm_up),
    messages.BuildDemo.handled_by(tasks.build_demo),
    messages.InspectUpload.handled_by(tasks.inspect_upload),
    messages.DescribeStored.handled_by(tasks.describe_stored),
    messages.CheckRecords.handled_by(tasks.check_records),
    messages.Explain.handled_by(tasks.explain),
    messages.TakeIn.handled_by(intake.take_in),
    messages.RunStep.handled_by(steps.run_step),
    messages.ReadLines.handled_by(results.read_lines),
    messages.ReadLeftOut.handled_by(results.read_left_out),
    messages.Export.handled_by(results.export),
    messages.ReadSummary.handled_by(results.read_summary),
]
