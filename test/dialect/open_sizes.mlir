// RUN: berth-opt %s --split-input-file --verify-diagnostics | berth-opt --split-input-file | FileCheck %s

!rows = memref<?x8xf32, #berth.layout<["n", 8], [8, 1], 0>>
!last = memref<1x8xf32, #berth.layout<[1, 8], [8, 1], "8*n - 8">>
!tensor = tensor<?x8xf32, #berth.shape<["n", 8]>>

// CHECK-LABEL: func.func @round_trip
// CHECK-NEXT: berth.alloc slot 2 above [0, 1] : memref<?x8xf32, #berth.layout<["n", 8], [8, 1], 0>>
// CHECK-NEXT: from ["n - 1", 0] step [1, 1] : {{.*}} #berth.layout<[1, 8], [8, 1], "8*n - 8">>
// CHECK-NEXT: berth.splat 1.000000e+00 : f32 -> tensor<?x8xf32, #berth.shape<["n", 8]>>
// CHECK-NEXT: berth.splat undefined ->
// CHECK-NEXT: berth.check_index %{{.+}} size "n"
// CHECK-NEXT: berth.size "floordiv(n, 2)"
func.func @round_trip(%x: !rows, %index: i64) {
  %0 = berth.alloc slot 2 above [0, 1] : !rows
  %1 = berth.view slice %x from ["n - 1", 0] step [1, 1] : !rows to !last
  %2 = berth.splat 1.0 : f32 -> !tensor
  %3 = berth.splat undefined -> !tensor
  %4 = berth.check_index %index size "n"
  %5 = berth.size "floordiv(n, 2)"
  return
}

// -----
// expected-error @below {{needs the memref's sizes in its layout}}
func.func private @layout_of_another_shape(memref<?x8xf32, #berth.layout<["n", 4], [4, 1], 0>>)

// -----
// expected-error @below {{needs an offset and one stride per dimension}}
func.func private @negative_stride(memref<?xf32, #berth.layout<["n"], [-1], 0>>)

// -----
func.func @size_without_a_text() {
  // expected-error @below {{must be tensor with static sizes or a #berth.shape}}
  %0 = berth.splat 1.0 : f32 -> tensor<?xf32>
  return
}

// -----
func.func @splat_of_another_type() {
  // expected-error @below {{needs a value of type 'f16'}}
  %0 = berth.splat 1.0 : f32 -> tensor<?xf16, #berth.shape<["n"]>>
  return
}

// -----
func.func @slots_in_a_cycle() {
  // expected-error @below {{can lie only above slots with lower numbers than its own}}
  %0 = berth.alloc slot 1 above [1] : memref<4xf32>
  return
}

// -----
func.func @offset_and_slot() {
  // expected-error @below {{takes an offset or a slot, not both}}
  %0 = berth.alloc at 0 slot 1 : memref<4xf32>
  return
}

// -----
func.func @open_weight() {
  // expected-error @below {{needs static sizes and strides}}
  %0 = berth.weight "9f2c" : memref<?xf32, #berth.layout<["n"], [1], 0>>
  return
}
