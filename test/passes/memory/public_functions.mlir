// RUN: berth-opt %s --verify-memory --verify-diagnostics

// `public` is MLIR's default spelled out, so the passes must not take this for a kernel.
!v = memref<8xf32>
func.func public @main(%x: !v, %o: !v {berth.output}) -> !v
    attributes {berth.arena_bytes = 64, berth.lower_bound_bytes = 0} {
  %a = berth.alloc at 0 : !v
  %b = berth.alloc at 0 : !v
  %1 = berth.copy %x to %a : !v to !v
  // expected-error @below {{overlaps a live one}}
  %2 = berth.fill %b with 0.0 : f32 -> !v
  // expected-note @below {{still used here}}
  %3 = berth.copy %1 to %o : !v to !v
  return %3 : !v
}
