// RUN: berth-opt %s --cse --canonicalize | FileCheck %s

func.func private @ones() -> tensor<4xf32>

// CHECK-LABEL: func.func @equal_allocations_and_unused_writes_stay
// CHECK-COUNT-2: berth.alloc
// CHECK-COUNT-2: berth.fill
// CHECK-COUNT-2: berth.copy
// CHECK-NEXT: berth.launch
func.func @equal_allocations_and_unused_writes_stay(%out: memref<4xf32>) {
  %a = berth.alloc : memref<4xf32>
  %b = berth.alloc : memref<4xf32>
  %0 = berth.fill %a with 0.0 : f32 -> memref<4xf32>
  %1 = berth.fill %b with 0.0 : f32 -> memref<4xf32>
  %2 = berth.copy %0 to %out : memref<4xf32> to memref<4xf32>
  %3 = berth.copy %1 to %out : memref<4xf32> to memref<4xf32>
  %4 = berth.launch @ones outs(%out : memref<4xf32>) -> memref<4xf32>
  return
}

// CHECK-LABEL: func.func @equal_views_merge_and_unused_names_go
// CHECK-NEXT: %[[VIEW:.+]] = berth.view
// CHECK-NEXT: return %[[VIEW]], %[[VIEW]]
func.func @equal_views_merge_and_unused_names_go(%a: memref<4xf32>) -> (memref<2x2xf32>, memref<2x2xf32>) {
  %unused = berth.alloc : memref<4xf32>
  %weight = berth.weight "9f2c" : memref<4xf32>
  %0 = berth.view reshape %a : memref<4xf32> to memref<2x2xf32>
  %1 = berth.view reshape %a : memref<4xf32> to memref<2x2xf32>
  return %0, %1 : memref<2x2xf32>, memref<2x2xf32>
}
