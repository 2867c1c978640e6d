"""The function that answers each message."""

from onnxplain.contract import messages
from onnxplain.worker import requests, specs, warm_up
from onnxplain.worker.jobs import intake, steps

HANDLERS = [
    messages.WarmUp.handled_by(warm_up.warm_up),
    messages.BuildDemo.handled_by(requests.build_demo),
    messages.ComposeSpec.handled_by(specs.compose_spec),
    messages.WriteDictionary.handled_by(specs.write_dictionary),
    messages.InspectUpload.handled_by(requests.inspect_upload),
    messages.DescribeStored.handled_by(requests.describe_stored),
    messages.CheckRecords.handled_by(requests.check_records),
    messages.CountOutcomes.handled_by(requests.count_outcomes),
    messages.Explain.handled_by(requests.explain),
    messages.Verify.handled_by(requests.verify_claim),
    messages.TakeIn.handled_by(intake.take_in),
    messages.RunStep.handled_by(steps.run_step),
    messages.ReadLines.handled_by(steps.read_lines),
    messages.Export.handled_by(steps.export),
    messages.ReadFailures.handled_by(steps.read_failures),
    messages.ReadSummary.handled_by(steps.read_summary),
]
