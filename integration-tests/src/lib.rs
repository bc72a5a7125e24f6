//! Real servers, real frameworks, faults and the benchmark
