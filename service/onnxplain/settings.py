"""What an operator can set. Each field is also an environment variable: `data_dir` is ONNXPLAIN_DATA_DIR."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from onnxplain.cpus import usable_cpus

CommaSeparated = Annotated[list[str], NoDecode]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ONNXPLAIN_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    root_path: str = ""
    demo: bool = False

    data_dir: Path = Path("onnxplain-data")
    store_url: str | None = None
    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    cache_mb: PositiveInt = 256
    cache_seconds: PositiveInt = 24 * 60 * 60

    workers: PositiveInt = Field(default_factory=lambda: min(usable_cpus(), 8))
    spare_workers: NonNegativeInt = 3
    worker_memory_mb: int = Field(4096, ge=512)
    task_seconds: PositiveFloat = 60
    queued_requests: PositiveInt = 256
    drain_seconds: PositiveInt = 25

    stale_names_seconds: NonNegativeInt = 60 * 60
    replace_database: str | None = None
    retention_days: float | None = Field(None, gt=0, le=36_500)

    job_workers: PositiveInt | None = None
    job_expiry_seconds: PositiveInt = 7 * 24 * 60 * 60
    chunk_seconds: PositiveFloat = 600
    queued_jobs: PositiveInt = 1000

    keys_file: Path | None = None
    cors_origins: CommaSeparated = []
    requests_per_second: PositiveInt = 5_000
    silence_seconds: PositiveInt = 30
    in_flight_mb: PositiveInt = 256
    json_mb: PositiveInt = 64
    model_mb: PositiveInt = 512
    upload_mb: PositiveInt = 2048

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        origins = value.replace(",", " ").split() if isinstance(value, str) else value
        return [origin.lower().rstrip("/") for origin in origins]  # as a browser sends them

    @field_validator("port", mode="before")
    @classmethod
    def _skip_service_link(cls, value: Any) -> Any:
        """Kubernetes sets ONNXPLAIN_PORT=tcp://ADDRESS:PORT in every pod beside a Service named onnxplain."""
        if isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://")):
            raise PydanticUseDefault
        return value

    @field_validator("root_path")
    @classmethod
    def _as_prefix(cls, value: str) -> str:
        prefix = f"/{value.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/(?!\.+(/|$))[\w.~-]+)*", prefix, re.ASCII):
            raise ValueError("Give a path such as /credit/explain, of letters, digits and . _ ~ -")
        return prefix

    @property
    def retention_period(self) -> timedelta | None:
        return timedelta(days=self.retention_days) if self.retention_days else None

    @property
    def store(self) -> str:
        """Where the store is: a URL, or a folder."""
        return self.store_url or str(self.data_dir.resolve())
