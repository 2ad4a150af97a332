//! The guide's program for GPU memory, on the stand-in for CUDA.

#[path = "../../protocols/examples/gpu.rs"]
mod example;

#[test]
fn the_example_gets_its_bytes_back() -> bellpull::Result<()> {
    bellpull_tests::cuda::gpus().map_or(Ok(()), |_| example::main())
}
