// RUN: berth-opt %s --split-input-file --tie-state | FileCheck %s
// RUN: berth-opt %s --split-input-file --tie-state --bufferize --elide-copies \
// RUN:   | FileCheck %s --check-prefix=IN-PLACE

!past = tensor<2x?x4xf32, #berth.shape<[2, "past", 4]>>
!new = tensor<2x1x4xf32>
!present = tensor<2x?x4xf32, #berth.shape<[2, "past + 1", 4]>>

// CHECK: name = "fed_past"
// CHECK-SAME: name = "past", size = "fed_past + held"
// CHECK-LABEL: func.func @cache_grows
// CHECK-SAME: %[[FED:[^:]+]]: tensor<2x?x4xf32, #berth.shape<[2, "-held + past", 4]>>
// CHECK-SAME: %[[NEW:[^:]+]]: tensor<2x1x4xf32>
// CHECK-SAME: %[[HELD:[^:]+]]: tensor<2x?x4xf32, #berth.shape<[2, "held", 4]>>
// CHECK-SAME: berth.state = {axis = 1 : i64, capacity = "max(past + 1, reserved)", held = "held"
// CHECK-NEXT: tensor.concat dim(1) %[[HELD]], %[[FED]], %[[NEW]]

// Only the rows that are fed and the new one are copied, straight to the output.
// IN-PLACE-LABEL: func.func @cache_grows
// IN-PLACE-COUNT-3: berth.view
// IN-PLACE-NEXT: %3 = berth.copy %arg0
// IN-PLACE-NEXT: berth.view
// IN-PLACE-NEXT: berth.copy %arg1
// IN-PLACE-NEXT: berth.join
// IN-PLACE-NEXT: return
// IN-PLACE: return
module attributes {berth.dims = [{name = "past", input = 0, axis = 1, typical = 9}]} {
  func.func @cache_grows(%past: !past, %new: !new) -> !present {
    %0 = tensor.concat dim(1) %past, %new : (!past, !new) -> !present
    return %0 : !present
  }
}

// -----

!past = tensor<?xf32, #berth.shape<["past"]>>
!present = tensor<?xf32, #berth.shape<["past + 1"]>>

// CHECK-LABEL: func.func @input_comes_last
// CHECK-NOT: berth.state
module attributes {berth.dims = [{name = "past", input = 0, axis = 0}]} {
  func.func @input_comes_last(%past: !past, %new: tensor<1xf32>) -> !present {
    %0 = tensor.concat dim(0) %new, %past : (tensor<1xf32>, !past) -> !present
    return %0 : !present
  }
}

// -----

!past = tensor<?xf32, #berth.shape<["past"]>>
!new = tensor<?xf32, #berth.shape<["n*n - 3*n + 2"]>>
!present = tensor<?xf32, #berth.shape<["n*n - 3*n + past + 2"]>>

// CHECK: size = "n*n - held - 3*n + past + 2"
// CHECK-LABEL: func.func @a_guard_says_what_the_prover_cannot_see
module attributes {berth.dims = [
  {name = "past", input = 0, axis = 0}, {name = "n", input = 1, axis = 0}]} {
  func.func @a_guard_says_what_the_prover_cannot_see(
      %past: !past, %n: tensor<?xf32, #berth.shape<["n"]>>) -> !present {
    %new = berth.splat 1.0 : f32 -> !new
    %0 = tensor.concat dim(0) %past, %new : (!past, !new) -> !present
    return %0 : !present
  }
}
