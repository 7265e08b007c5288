"""Circuits on devices: their cost, their execution, and OpenQASM for other tools."""

lazy from ketfit.hardware.batches import Batch
lazy from ketfit.hardware.costs import Cost, cost
lazy from ketfit.hardware.device import Device, FidelityError
lazy from ketfit.hardware.fake_backends import load_fake_backend
lazy from ketfit.hardware.jobs.runner import JobError
lazy from ketfit.hardware.noise import DeviceNoise
lazy from ketfit.hardware.qasm import to_qasm

__all__ = [
    "Batch",
    "Cost",
    "Device",
    "DeviceNoise",
    "FidelityError",
    "JobError",
    "cost",
    "load_fake_backend",
    "to_qasm",
]
