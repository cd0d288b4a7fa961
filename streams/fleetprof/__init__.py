"""Continuous profiling for fleets of Huawei Ascend NPUs."""
