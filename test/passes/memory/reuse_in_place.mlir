// RUN: berth-opt %s --reuse-in-place | FileCheck %s

!m = memref<4x4xf32>
!columns = memref<4x4xf32, strided<[1, 4]>>
!flat = memref<16xf32>
!t = tensor<4x4xf32>
#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

func.func private @make() -> !t
func.func private @make_flat() -> tensor<16xf32>
func.func private @make_tall() -> tensor<8x4xf32>
func.func private @unknown(!t) -> !t
func.func private @unknown_pair(!t, !t) -> !t

func.func private @add(%a: !t, %b: !t) -> !t {
  %e = tensor.empty() : !t
  %r = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%a, %b : !t, !t) outs(%e : !t) {
  ^bb0(%x: f32, %y: f32, %_: f32):
    %s = arith.addf %x, %y : f32
    linalg.yield %s : f32
  } -> !t
  return %r : !t
}

func.func private @product_plus(%a: !t, %b: !t, %residual: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                       affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]} ins(%a, %b : !t, !t) outs(%zero : !t) {
  ^bb0(%x: f32, %y: f32, %total: f32):
    %m = arith.mulf %x, %y : f32
    %s = arith.addf %total, %m : f32
    linalg.yield %s : f32
  } -> !t
  %e = tensor.empty() : !t
  %r = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%p, %residual : !t, !t) outs(%e : !t) {
  ^bb0(%x: f32, %y: f32, %_: f32):
    %s = arith.addf %x, %y : f32
    linalg.yield %s : f32
  } -> !t
  return %r : !t
}

func.func private @normalise(%a: !t) -> !t {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %sum = linalg.generic {indexing_maps = [#same, #row], iterator_types = ["parallel", "reduction"]}
      ins(%a : !t) outs(%zero : tensor<4xf32>) {
  ^bb0(%x: f32, %total: f32):
    %s = arith.addf %total, %x : f32
    linalg.yield %s : f32
  } -> tensor<4xf32>
  %e = tensor.empty() : !t
  %r = linalg.generic {indexing_maps = [#same, #row, #same], iterator_types = ["parallel", "parallel"]}
      ins(%a, %sum : !t, tensor<4xf32>) outs(%e : !t) {
  ^bb0(%x: f32, %y: f32, %_: f32):
    %q = arith.divf %x, %y : f32
    linalg.yield %q : f32
  } -> !t
  return %r : !t
}

// CHECK-LABEL: func.func @elementwise_and_normalisation
// CHECK-NEXT: berth.alloc
// CHECK-NEXT: %[[X:.+]] = berth.launch @make
// CHECK-NEXT: %[[Y:.+]] = berth.launch @add ins(%[[X]], %[[X]] : {{.*}}) outs(%[[X]] :
// CHECK-NEXT: berth.launch @normalise ins(%[[Y]] : {{.*}}) outs(%[[Y]] :
func.func @elementwise_and_normalisation() {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %y = berth.launch @add ins(%x, %x : !m, !m) outs(%b : !m) -> !m
  %c = berth.alloc : !m
  %z = berth.launch @normalise ins(%y : !m) outs(%c : !m) -> !m
  return
}

// CHECK-LABEL: func.func @residual_but_not_a_factor
// CHECK: berth.launch @product_plus ins(%{{.+}}, %arg0, %[[RESIDUAL:[0-9]+]] : {{.*}}) outs(%[[RESIDUAL]] :
func.func @residual_but_not_a_factor(%w: !m) {
  %a = berth.alloc : !m
  %factor = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %residual = berth.launch @make outs(%b : !m) -> !m
  %c = berth.alloc : !m
  %y = berth.launch @product_plus ins(%factor, %w, %residual : !m, !m, !m) outs(%c : !m) -> !m
  return
}

// CHECK-LABEL: func.func @residual_that_is_also_a_factor_is_kept
// CHECK-COUNT-2: berth.alloc
func.func @residual_that_is_also_a_factor_is_kept(%w: !m) {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %y = berth.launch @product_plus ins(%x, %w, %x : !m, !m, !m) outs(%b : !m) -> !m
  return
}

// CHECK-LABEL: func.func @through_a_reshape
// CHECK: %[[V:.+]] = berth.view reshape
// CHECK-NEXT: berth.launch @normalise ins(%[[V]] : {{.*}}) outs(%[[V]] :
func.func @through_a_reshape() {
  %a = berth.alloc : !flat
  %x = berth.launch @make_flat outs(%a : !flat) -> !flat
  %v = berth.view reshape %x : !flat to !m
  %b = berth.alloc : !m
  %y = berth.launch @normalise ins(%v : !m) outs(%b : !m) -> !m
  return
}

// CHECK-LABEL: func.func @chain_lives_in_its_output
// CHECK-NOT: berth.alloc
// CHECK: berth.launch @make outs(%arg0 :
// CHECK-NOT: berth.alloc
// CHECK: return
func.func @chain_lives_in_its_output(%out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %b = berth.alloc : !m
  %y = berth.launch @normalise ins(%x : !m) outs(%b : !m) -> !m
  %z = berth.launch @normalise ins(%y : !m) outs(%out : !m) -> !m
  return %z : !m
}

// CHECK-LABEL: func.func @output_that_is_in_use_takes_no_guest
// CHECK: berth.alloc
func.func @output_that_is_in_use_takes_no_guest(%out: !m {berth.output}) -> !m {
  %old = berth.launch @make outs(%out : !m) -> !m
  %a = berth.alloc : !m
  %x = berth.launch @unknown ins(%old : !m) outs(%a : !m) -> !m
  %z = berth.launch @normalise ins(%x : !m) outs(%old : !m) -> !m
  return %z : !m
}

// CHECK-LABEL: func.func @live_view_forbids_it
// CHECK-COUNT-2: berth.alloc
func.func @live_view_forbids_it(%out: !m {berth.output}) -> !m {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %t = berth.view transpose %x by [1, 0] : !m to !columns
  %b = berth.alloc : !m
  %y = berth.launch @normalise ins(%x : !m) outs(%b : !m) -> !m
  %z = berth.launch @unknown_pair ins(%y, %t : !m, !columns) outs(%out : !m) -> !m
  return %z : !m
}

// CHECK-LABEL: func.func @input_that_is_also_read_transposed_is_kept
// CHECK-COUNT-2: berth.alloc
func.func @input_that_is_also_read_transposed_is_kept() {
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %t = berth.view transpose %x by [1, 0] : !m to !columns
  %b = berth.alloc : !m
  %y = berth.launch @add ins(%x, %t : !m, !columns) outs(%b : !m) -> !m
  return
}

// CHECK-LABEL: func.func @inputs_and_weights_are_kept
// CHECK: %[[B:.+]] = berth.alloc
// CHECK-NEXT: berth.launch @add {{.*}} outs(%[[B]] :
func.func @inputs_and_weights_are_kept(%x: !m) {
  %w = berth.weight "9f2c" : !m
  %b = berth.alloc : !m
  %y = berth.launch @add ins(%x, %w : !m, !m) outs(%b : !m) -> !m
  return
}

// CHECK-LABEL: func.func @other_layout_unknown_kernel_and_stale_destination
// CHECK-COUNT-4: berth.alloc
func.func @other_layout_unknown_kernel_and_stale_destination() {
  %a = berth.alloc : !columns
  %x = berth.launch @make outs(%a : !columns) -> !columns
  %b = berth.alloc : !m
  %y = berth.launch @normalise ins(%x : !columns) outs(%b : !m) -> !m
  %c = berth.alloc : !m
  %z = berth.launch @unknown ins(%y : !m) outs(%c : !m) -> !m
  %d = berth.alloc : !m
  %w = berth.launch @normalise ins(%z : !m) outs(%d : !m) -> !columns
  return
}

// CHECK-LABEL: func.func @part_of_a_larger_buffer_is_not_reused
// CHECK-COUNT-2: berth.alloc
func.func @part_of_a_larger_buffer_is_not_reused() {
  %a = berth.alloc : memref<8x4xf32>
  %x = berth.launch @make_tall outs(%a : memref<8x4xf32>) -> memref<8x4xf32>
  %top = berth.view slice %x from [0, 0] step [1, 1] : memref<8x4xf32> to !m
  %b = berth.alloc : !m
  %y = berth.launch @normalise ins(%top : !m) outs(%b : !m) -> !m
  return
}

// %x is made after the output's old contents, which the last launch still reads.
// CHECK-LABEL: func.func @output_that_is_an_input_too_takes_no_guest
// CHECK: berth.alloc
func.func @output_that_is_an_input_too_takes_no_guest(%out: !m {berth.output}) -> !m {
  %old = berth.launch @make outs(%out : !m) -> !m
  %a = berth.alloc : !m
  %x = berth.launch @make outs(%a : !m) -> !m
  %z = berth.launch @add ins(%x, %old : !m, !m) outs(%old : !m) -> !m
  return %z : !m
}
