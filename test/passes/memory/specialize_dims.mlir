// RUN: berth-opt %s --specialize-dims --verify-memory | FileCheck %s
// RUN: berth-opt %s --specialize-dims="at=n=3" --verify-memory | FileCheck %s --check-prefix=THREE
// RUN: berth-opt %s --specialize-dims="at=min" | FileCheck %s --check-prefix=EMPTY
// RUN: not berth-opt %s --specialize-dims="at=n=101" 2>&1 | FileCheck %s --check-prefix=LARGE
// RUN: not berth-opt %s --specialize-dims="at=m=1" 2>&1 | FileCheck %s --check-prefix=UNKNOWN

!rows = memref<?x8xf32, #berth.layout<["n", 8], [8, 1], 0>>
!tensor = tensor<?x8xf32, #berth.shape<["n", 8]>>

// 40 rows take 1,280 bytes. 3 take 96, which round up to 128.
// CHECK-NOT: berth.dims
// CHECK: func.func private @map(tensor<40x8xf32>) -> tensor<40x8xf32>
// CHECK: berth.arena_bytes = 2560
// CHECK-NEXT: berth.alloc at 0 : memref<40x8xf32>
// CHECK-NEXT: berth.alloc at 1280 : memref<40x8xf32>
// THREE: berth.alloc at 128 : memref<3x8xf32>
// EMPTY: berth.arena_bytes = 0
// EMPTY-NOT: berth.launch
// LARGE: at=n=101 is outside the range of n
// UNKNOWN: sizes such as NAME=2 of the dims n
module attributes {berth.dims = [{name = "n", input = 0, axis = 0, max = 100, typical = 40}]} {
  func.func private @map(!tensor) -> !tensor
  func.func @main(%x: !rows, %out: !rows {berth.output}) -> !rows attributes {berth.planned} {
    %a = berth.alloc slot 0 : !rows
    %b = berth.alloc slot 1 above [0] : !rows
    %0 = berth.launch @map ins(%x : !rows) outs(%a : !rows) -> !rows
    %1 = berth.launch @map ins(%0 : !rows) outs(%b : !rows) -> !rows
    %2 = berth.launch @map ins(%1 : !rows) outs(%out : !rows) -> !rows
    return %2 : !rows
  }
}
