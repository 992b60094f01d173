"""A SparkSession whose server runs inside this process."""

from __future__ import annotations

import atexit
import os
from os import PathLike
from typing import TYPE_CHECKING

from nunatak import _native

if TYPE_CHECKING:
    from pyspark.sql.connect.session import SparkSession

# PySpark 4.1 can deadlock if the garbage collector frees one session while another is in use.
_SESSIONS: list[SparkSession] = []


def spark(warehouse: str | PathLike[str] = "warehouse", *, memory_limit: int | None = None) -> SparkSession:
    """Only this session knows the server's token. The server stops with the session, or when Python ends."""
    try:
        from pyspark.sql.connect.client import DefaultChannelBuilder
        from pyspark.sql.connect.session import SparkSession
    except ImportError as error:
        raise ImportError("nunatak.spark needs PySpark's client: pip install pyspark-client") from error

    server = _native.Server(warehouse, memory_limit)

    class Channel(DefaultChannelBuilder):
        """Without TLS, PySpark sends a token only to localhost. That name could also reach another program on IPv6."""

        @property
        def endpoint(self) -> str:
            return f"127.0.0.1:{server.port}"

    channel = Channel(f"sc://localhost:{server.port}/;token={server.token}", [("grpc.enable_http_proxy", 0)])
    # PySpark's own builder sets this too. It makes pyspark.sql.functions build their plans for a server.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    session = SparkSession.builder.channelBuilder(channel).create()
    _SESSIONS.append(session)
    stop_session = session.stop

    def stop() -> None:
        atexit.unregister(stop)
        try:
            stop_session()
        finally:
            server.stop()

    atexit.register(stop)
    vars(session)["stop"] = stop
    return session
