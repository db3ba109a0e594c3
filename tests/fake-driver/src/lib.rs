//! Stands in for `libnvidia-ml.so.1` and `libcuda.so.1` in tests.
