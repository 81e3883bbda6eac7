// RUN: berth-opt %s --split-input-file --plan-memory | FileCheck %s

func.func private @unary(tensor<20xf32>) -> tensor<20xf32>

// Each buffer's 80 bytes round up to 128. Two are live at once, so the third takes the first's place.
// CHECK-LABEL: func.func @chain_reuses_a_dead_buffer
// CHECK-SAME: berth.arena_bytes = 256 : i64, berth.lower_bound_bytes = 256
// CHECK: berth.alloc at 0
// CHECK: berth.alloc at 128
// CHECK: berth.alloc at 0
func.func @chain_reuses_a_dead_buffer(%x: memref<20xf32>, %out: memref<20xf32> {berth.output}) -> memref<20xf32> {
  %a = berth.alloc : memref<20xf32>
  %b = berth.alloc : memref<20xf32>
  %c = berth.alloc : memref<20xf32>
  %0 = berth.launch @unary ins(%x : memref<20xf32>) outs(%a : memref<20xf32>) -> memref<20xf32>
  %1 = berth.launch @unary ins(%0 : memref<20xf32>) outs(%b : memref<20xf32>) -> memref<20xf32>
  %2 = berth.launch @unary ins(%1 : memref<20xf32>) outs(%c : memref<20xf32>) -> memref<20xf32>
  %3 = berth.copy %2 to %out : memref<20xf32> to memref<20xf32>
  return %3 : memref<20xf32>
}
