// RUN: berth-opt %s --split-input-file --verify-diagnostics
// RUN: not berth-opt %s --split-input-file 2>&1 | FileCheck %s

// An expectation that is not met fails, and so does a diagnostic that is not expected.
// RUN: sed 's/{{[u]se of/{{abuse of/' %s | not berth-opt --split-input-file --verify-diagnostics 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNMET
// UNMET: error: unexpected error: use of undeclared
// UNMET: error: expected error "abuse of undeclared SSA value" was not produced

// MLIR's parser overflows its stack on this.
// RUN: %python -c "print('module {' * 200000)" | not berth-opt 2>&1 | FileCheck %s --check-prefix=CRASH
// CRASH: <stdin>:1:1: error: MLIR gave up on this input

// RUN: printf '\n// caf\351' | not berth-opt 2>&1 | FileCheck %s --check-prefix=BYTES
// BYTES: <stdin>:2: the byte 0xe9 is not UTF-8

func.func @undefined() -> f32 {
  // CHECK: bad_input.mlir:[[# @LINE + 2]]:10: error: use of undeclared
  // expected-error @+1 {{use of undeclared SSA value}}
  return %x : f32
}

// -----

func.func @defined_twice() {
  // CHECK: bad_input.mlir:[[# @LINE + 3]]:3: error: redefinition
  // expected-note @below {{previously defined here}}
  %a = berth.alloc : memref<4xf32>
  %a = berth.alloc : memref<4xf32>
  // expected-error-re @above {{redefinition of {{.*}} '%a'}}
  return
}
