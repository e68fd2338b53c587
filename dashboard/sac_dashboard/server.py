"""Starts Streamlit on loopback, with everything that would reach outside turned off."""

from __future__ import annotations

import gc
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from sac_analysis.errors import SacError
from sac_analysis.logs import limits

HOST, USUAL_PORT = "127.0.0.1", 8501
COLLECT_EVERY = 100_000  # new objects: sooner than in a command, for short pauses and less garbage
START: dict[str, Any] = {}  # the choices of a tab whose address holds none
_HOME_PAGE = ("sac_dashboard.bar", "sac_dashboard.downloads", "sac_analysis.report.pages.findings")


def config(port: int) -> dict[str, Any]:
    return {
        "server.address": HOST,
        "server.port": port,
        "server.allowedHosts": [HOST, "localhost"],
        "server.headless": True,
        "server.enableCORS": True,
        "server.enableXsrfProtection": True,
        "server.enableStaticServing": False,
        "server.baseUrlPath": "",
        "server.fileWatcherType": "none",
        "server.maxUploadSize": limits.UPLOAD_BYTES // limits.MEGABYTE,
        "browser.serverAddress": HOST,
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        "client.disableDataExport": True,  # its CSV would not escape formulas
        "runner.magicEnabled": False,
        "runner.postScriptGC": False,  # a full collection after every click stalls large logs
        "logger.hideWelcomeMessage": True,
        "theme.primaryColor": "#2b7fc3",
        "theme.font": "sans-serif",
        "theme.headingFont": "sans-serif",
        "theme.codeFont": "monospace",
        "theme.headingFontSizes": ["1.9rem", "1.5rem", "1.3rem", "1.1rem", "1rem", "0.9rem"],
        "theme.metricValueFontSize": "1.7rem",
        "theme.light.codeTextColor": "#3d4652",
        "theme.dark.codeTextColor": "#d5dae1",
    }


def serve(port: int | None, browser: bool, start: Mapping[str, Any]) -> None:
    """Run until interrupted."""
    import streamlit as st

    port = _free_port(port)
    START.update(start)
    sys.setswitchinterval(0.0005)  # so that a click does not queue behind a running job
    threading.Thread(target=_announce, args=(port, browser), daemon=True).start()
    st.App(str(Path(__file__).with_name("app.py"))).run(config=config(port))


def _free_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (USUAL_PORT, 0):
        try:
            with socket.create_server((HOST, port)) as probe:
                return int(probe.getsockname()[1])
        except OSError:
            continue
    raise SacError(f"Port {wanted} is taken or not allowed. Choose another with --port.")


def _announce(port: int, browser: bool) -> None:
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                break
        time.sleep(0.05)
    address = f"http://{HOST}:{port}"
    print(f"SAC is running at {address} (Ctrl+C stops it)", flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    for module in _HOME_PAGE:  # while the browser loads its own scripts
        import_module(module)
    gc.set_threshold(COLLECT_EVERY)
