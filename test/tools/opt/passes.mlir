// RUN: berth-opt %s --cse --target gfx942 | FileCheck %s --check-prefixes=CHECK,TARGET
// RUN: berth-opt -cse -o %t < %s && FileCheck %s < %t
// RUN: berth-opt %s --canonicalize="top-down=false" --cse | FileCheck %s
// RUN: berth-opt %s --pass-pipeline='builtin.module(func.func(cse), symbol-dce)' | FileCheck %s

// RUN: berth-opt %s --pass-pipeline='builtin.module(func.func(expand-math, cse))' | FileCheck %s
// RUN: berth-opt %s --pass-pipeline=cse,symbol-dce --mlir-print-ir-after=cse -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CHOSEN
// CHOSEN-NOT: symbol-dce

// A pass on functions is nested by itself.
// RUN: berth-opt %s --affine-loop-fusion --cse | FileCheck %s

// RUN: berth-opt %s --cse --symbol-dce --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REPORT
// RUN: berth-opt %s --mlir-print-debuginfo | FileCheck %s --check-prefix=LOCATED

// TARGET: module attributes {berth.target = "gfx942"}
// CHECK: %[[SUM:.+]] = arith.addf
// CHECK-NEXT: return %[[SUM]], %[[SUM]]
// CHOSEN-NOT: symbol-dce

// REPORT: IR Dump After cse
// REPORT: IR Dump After symbol-dce
// REPORT: Execution time report
// REPORT: %)  cse
// REPORT: (100.0%)  Total

// LOCATED-DAG: loc("first")
// LOCATED-DAG: passes.mlir":[[# @LINE + 1]]:1)
func.func @twice(%x: f32) -> (f32, f32) {
  %a = arith.addf %x, %x : f32 loc("first")
  %b = arith.addf %x, %x : f32
  return %a, %b : f32, f32
}

// RUN: echo 'from berth.passes import register_pass' > %t.py
// RUN: echo 'register_pass("greet")(lambda module, *, name="": print("hello", name))' >> %t.py
// RUN: berth-opt %s --load-pass-plugin %t.py --greet="name='wide world'" | FileCheck %s --check-prefix=PLUGIN
// PLUGIN: hello wide world

// RUN: berth-opt --help | FileCheck %s --check-prefix=HELP
// HELP: --adjust-allocation
// HELP: --plan-memory
// HELP: reorder=true

// RUN: not berth-opt %s --adjust-alocation 2>&1 | FileCheck %s --check-prefix=MISSPELT
// MISSPELT: did you mean 'adjust-allocation'?
