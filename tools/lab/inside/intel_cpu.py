"""Imported along with OpenVINO's plugin. It registers standins/intel_cpu.c, unless INTEL_CPU is empty."""

import os

if library := os.environ.get("INTEL_CPU"):
    import onnxruntime

    onnxruntime.register_execution_provider_library("intel_cpu", library)
