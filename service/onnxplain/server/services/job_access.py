"""What a principal may do with jobs. A job belongs to whoever may use its model."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import IO, Any, Literal

from onnxplain.contract.base import Output
from onnxplain.contract.job_requests import JobRequest
from onnxplain.contract.jobs import Job, JobList
from onnxplain.errors import NotFound
from onnxplain.server.auth import Principal
from onnxplain.server.services.jobs import Jobs, Submission
from onnxplain.server.services.models import ModelRegistry


class JobAccess:
    def __init__(self, jobs: Jobs, models: ModelRegistry) -> None:
        self._jobs = jobs
        self._models = models

    async def submit(self, principal: Principal, model: str, file: IO[bytes], fields: Mapping[str, Any]) -> Submission:
        """Return the job for a file and a request. The principal must have every model that the request names."""
        info = await self._models.get(principal, model)
        request = JobRequest.model_validate(fields)
        other_ids = {}
        for option, other in request.options.named_models().items():
            other_ids[option] = (await self._models.get(principal, other)).id
        request = request.with_options(request.options.replace(**other_ids))
        name = None if model == info.id else model
        return await self._jobs.submit(info, name, file, request)

    async def get(self, principal: Principal, job_id: str) -> Job:
        job = await self._jobs.get(job_id)
        await principal.require_model(job.model_id)
        return job

    async def describe_all(self, principal: Principal, offset: int = 0, limit: int = 100) -> JobList:
        """Return a page of the principal's jobs, the newest first."""
        manifests = await self._jobs.manifests()
        ids = [manifest.id for manifest in manifests if await principal.may_use(manifest.model_id)]
        end = offset + limit
        jobs = []
        for job_id in ids[offset:end]:
            with suppress(NotFound):
                jobs.append(await self._jobs.get(job_id))
        return JobList(jobs=jobs, next=end if end < len(ids) else None)

    async def cancel(self, principal: Principal, job_id: str) -> Job:
        await self.get(principal, job_id)
        return await self._jobs.cancel(job_id)

    async def delete(self, principal: Principal, job_id: str) -> None:
        await self.get(principal, job_id)
        await self._jobs.delete(job_id)

    async def cancel_or_delete(self, principal: Principal, job_id: str) -> Job | None:
        """Cancel a job that is queued or running, and return it. Delete one that has ended."""
        job = await self.get(principal, job_id)
        if not job.ended:
            job = await self._jobs.cancel(job_id)
            if job.state == "cancelled":
                return job
        await self._jobs.delete(job_id)
        return None

    async def lines(self, principal: Principal, job_id: str) -> AsyncIterator[bytes]:
        await self.get(principal, job_id)
        return self._jobs.lines(job_id)

    async def page(self, principal: Principal, job_id: str, offset: int, limit: int) -> bytes:
        await self.get(principal, job_id)
        return await self._jobs.page(job_id, offset, limit)

    async def export(
        self, principal: Principal, job_id: str, kind: Literal["csv", "parquet"], *, bom: bool
    ) -> IO[bytes]:
        await self.get(principal, job_id)
        return await self._jobs.export(job_id, kind, bom=bom)

    async def summary(self, principal: Principal, job_id: str, by: str | None, label: str | None) -> bytes:
        await self.get(principal, job_id)
        return await self._jobs.summary(job_id, by, label)

    async def report(self, principal: Principal, job_id: str, by: str | None, label: str | None) -> Output:
        await self.get(principal, job_id)
        return await self._jobs.report(job_id, by, label)
