"""Elementary functions from basic arithmetic, on f32 and f64 scalars and vectors."""
