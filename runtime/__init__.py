"""Running a model: scaling, tiling, backends, engines, batches, evaluation, benchmarks and the server."""
