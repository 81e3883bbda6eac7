// RUN: berth-opt %s --target cpu:x86-64-v3 --reserve-scratch --reserve-scratch | FileCheck %s
// RUN: berth-opt %s --target gfx942 --reserve-scratch | FileCheck %s --check-prefix=AMD

!heads = tensor<2x32x16xf32>
func.func private @attend(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %o = berth.attention %q, %k, %v scale 0.25 : (!heads, !heads, !heads) -> !heads
  return %o : !heads
}

// On the CPU each thread keeps its scores in scratch; a workgroup has LDS for that.
// CHECK-LABEL: func.func @scratch_is_reserved_once
// CHECK-NEXT: berth.alloc : memref<2x32x16xf32>
// CHECK-NEXT: %[[SCRATCH:.+]] = berth.alloc : memref<{{[0-9]+}}xi8>
// CHECK-NEXT: berth.launch @attend {{.+}} scratch(%[[SCRATCH]] :
// AMD-NOT: scratch(
!buffer = memref<2x32x16xf32>
func.func @scratch_is_reserved_once(%x: !buffer) {
  %a = berth.alloc : !buffer
  %y = berth.launch @attend ins(%x, %x, %x : !buffer, !buffer, !buffer) outs(%a : !buffer) -> !buffer
  return
}
