// RUN: berth-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{can't have the attribute "berth.arena_byte"}}
func.func private @misspelt() attributes {berth.arena_byte = 64}

// -----
// expected-error @below {{can't have the attribute "berth.target"}}
func.func private @misplaced() attributes {berth.target = "cpu"}

// -----
// expected-error @below {{needs "berth.arena_bytes" to be a count of bytes}}
func.func private @negative() attributes {berth.arena_bytes = -64}

// -----
// expected-error @below {{leave it out if argument 0 is an input}}
func.func private @not_an_output(memref<4xf32> {berth.output = false})

// -----
// expected-error @below {{can't have the attribute "berth.outptu" on argument 0}}
func.func private @misspelt_output(memref<4xf32> {berth.outptu})
