// RUN: berth-opt %s --target cpu:x86-64-v3 --chain-convolutions | FileCheck %s
// RUN: berth-opt %s --target gfx942 --chain-convolutions | FileCheck %s --check-prefix=AMD

// AMD-NOT: @widen_filter

!thin = tensor<1x8x4098xf32>
!wide = tensor<1x64x4098xf32>
!filtered = tensor<1x64x4096xf32>
!w = tensor<64x8xf32>
!f = tensor<64x3xf32>

// CHECK-LABEL: func.func @the_wide_image_is_never_stored
// CHECK-SAME: (%[[X:.+]]: tensor<1x8x4098xf32>)
// CHECK-DAG: %[[W:.+]] = berth.weight "w"
// CHECK-DAG: %[[F:.+]] = berth.weight "f"
// CHECK-NEXT: %[[Y:.+]] = call @widen_filter(%[[X]], %[[W]], %[[F]])
// CHECK-NEXT: return %[[Y]]
func.func @the_wide_image_is_never_stored(%x: !thin) -> !filtered {
  %w = berth.weight "w" : !w
  %f = berth.weight "f" : !f
  %wide = call @widen(%x, %w) : (!thin, !w) -> !wide
  %y = call @filter(%wide, %f) : (!wide, !f) -> !filtered
  return %y : !filtered
}

// CHECK-LABEL: func.func @one_that_is_stored_anyway_stays
// CHECK: call @widen(
// CHECK: call @filter(
func.func @one_that_is_stored_anyway_stays(%x: !thin) -> (!filtered, !wide) {
  %w = berth.weight "w" : !w
  %f = berth.weight "f" : !f
  %wide = call @widen(%x, %w) : (!thin, !w) -> !wide
  %y = call @filter(%wide, %f) : (!wide, !f) -> !filtered
  return %y, %wide : !filtered, !wide
}

// CHECK-LABEL: func.func @a_product_without_weights_stays
// CHECK: call @widen(
// CHECK: call @filter(
func.func @a_product_without_weights_stays(%x: !thin, %w: !w, %f: !f) -> !filtered {
  %wide = call @widen(%x, %w) : (!thin, !w) -> !wide
  %y = call @filter(%wide, %f) : (!wide, !f) -> !filtered
  return %y : !filtered
}

func.func private @widen(%x: !thin, %w: !w) -> !wide {
  %zeros = arith.constant dense<0.0> : !wide
  %wide = linalg.generic {
    indexing_maps = [
      affine_map<(b, c, i, k) -> (b, k, i)>,
      affine_map<(b, c, i, k) -> (c, k)>,
      affine_map<(b, c, i, k) -> (b, c, i)>],
    iterator_types = ["parallel", "parallel", "parallel", "reduction"]
  } ins(%x, %w : !thin, !w) outs(%zeros : !wide) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.mulf %a, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> !wide
  return %wide : !wide
}

func.func private @filter(%x: !wide, %f: !f) -> !filtered {
  %zeros = arith.constant dense<0.0> : !filtered
  %y = linalg.generic {
    indexing_maps = [
      affine_map<(b, c, i, k) -> (b, c, i + k)>,
      affine_map<(b, c, i, k) -> (c, k)>,
      affine_map<(b, c, i, k) -> (b, c, i)>],
    iterator_types = ["parallel", "parallel", "parallel", "reduction"]
  } ins(%x, %f : !wide, !f) outs(%zeros : !filtered) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.mulf %a, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> !filtered
  return %y : !filtered
}

// CHECK-LABEL: func.func private @widen_filter
// CHECK: %[[WIDE:.+]] = linalg.generic
// CHECK: linalg.generic {{.*}} ins(%[[WIDE]],
