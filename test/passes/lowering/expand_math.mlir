// RUN: berth-opt %s --target cpu:x86-64-v3 --expand-math | FileCheck %s --check-prefixes=CHECK,F16C
// RUN: berth-opt %s --target cpu:x86-64-v2 --expand-math | FileCheck %s --check-prefixes=CHECK,PLAIN
// RUN: berth-opt %s --target gfx942 --expand-math | FileCheck %s --check-prefixes=CHECK,F16C

// test_expand_math.py checks the values.

// CHECK-LABEL: func.func private @kernel_on_tensors_is_kept
// CHECK: math.exp
func.func private @kernel_on_tensors_is_kept(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

module @device attributes {berth.kernel} {
  // CHECK-LABEL: func.func @exp_needs_no_call_or_branch
  // CHECK-NOT: {{(math\.|scf\.|call|divf)}}
  // CHECK: return
  func.func @exp_needs_no_call_or_branch(%x: vector<8xf32>) -> vector<8xf32> {
    %y = math.exp %x : vector<8xf32>
    return %y : vector<8xf32>
  }

  // CHECK-LABEL: func.func @floor_is_an_instruction
  // CHECK-NEXT: llvm.call_intrinsic "llvm.floor"
  func.func @floor_is_an_instruction(%x: f64) -> f64 {
    %y = math.floor %x : f64
    return %y : f64
  }

  // CHECK-LABEL: func.func @f16_depends_on_the_target
  // F16C-NEXT: arith.truncf
  // PLAIN-NOT: arith.truncf
  // PLAIN: arith.bitcast %{{.+}} : i16 to f16
  func.func @f16_depends_on_the_target(%x: f32) -> f16 {
    %y = arith.truncf %x : f32 to f16
    return %y : f16
  }

  // CHECK-LABEL: func.func @bf16_is_compared_in_f32
  // CHECK: arith.cmpf olt, %{{.+}}, %{{.+}} : f32
  func.func @bf16_is_compared_in_f32(%x: bf16, %y: bf16) -> i1 {
    %less = arith.cmpf olt, %x, %y : bf16
    return %less : i1
  }
}
