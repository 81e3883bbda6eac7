// A variant's plan as flat tables. docs/artifacts.md describes them.

#ifndef BERTH_PLAN_H
#define BERTH_PLAN_H

#include "Tables.h"

#include <optional>

namespace berth {

/// The number of an instruction, and so of the size that it gives.
using Slot = int64_t;

struct Instruction {
  enum class Kind : int64_t {
    Constant, // `left` itself
    Shape,    // word number `left` of the inputs' shapes
    Copy,
    Add,
    Multiply,
    FloorDivide,
    Minimum,
    Maximum,
    Scale, // by the f32 whose bits are `right`
    // These two check `left`, and fail with guard number `right`.
    ExpectZero,
    ExpectNotNegative,
    Late, // a dim of stage `left`, which a step sets
  };
  Kind kind;
  int64_t left, right;
};

struct Guard {
  int64_t isRequired; // if not, another variant may take these sizes
  Range message;      // of pieces
};

struct Output {
  Slot nbytes;
  Range shape;   // of slots
  int64_t block; // negative unless the shape depends on the data
};

enum class Space : int64_t { Input, Output, Weight, Arena, Status, Sizes, Block };

struct Operand {
  Space space;
  int64_t index;
  Slot offset;
};

struct Step {
  enum class Kind : int64_t {
    Call,
    CallWithScratch, // which is its last operand
    Jump,
    JumpIfZero, // tests the byte at its one operand
    Measure,    // begins a stage, with the int64 at each operand
    Reserve,    // sees to it that a block is large enough
    BeginLoop,
    NextTrip, // begins one, unless the byte at its operand, if it has one, is zero
    Put,
    Take,
  };
  Kind kind;
  int64_t target; // an entry, step, stage, block, loop or transfer
  Range operands;
};

/// The sizes that become known at one point of a run. Stage 0 has those that `bind` gives.
struct Stage {
  Range schedule; // of its slots, in order
  Range dims;     // of slots
};

/// Memory that a run takes as it goes: a stage's arena, an output, or a box.
struct BlockSizes {
  Slot nbytes;
  Slot threadScratchBytes; // for each further thread, after those bytes
};

struct Loop {
  int64_t stage; // whose dim is the counter
  Slot trips;
  int64_t isBackward;
  int64_t exit; // the step after it
};

struct Refusal {
  bool isFinal; // no other variant will take these sizes
  std::string message;
};

/// Immutable, so any number of threads may use it. Its constructor checks every index.
class Plan {
public:
  struct Header {
    int64_t inputs, weights, statusWords;
    Slot arenaBytes, threadScratchBytes;
    Range kernelSizes; // the slots that kernels read, which are the space `Sizes`
    int64_t overflowGuard;
  };

  struct Entry {
    std::string symbol;
    Slot grid[3];
  };

  /// Bytes that go into a box, or come out of it.
  struct Transfer {
    int64_t block;
    Slot nbytes;
    std::string message; // for a box that holds another number
  };

  explicit Plan(std::string_view tables);

  int64_t slots() const { return instructions.size(); }

  /// Fills `sizes`, which has a word for each slot. `shapes` has the rows that a state holds and
  /// has room for, both 0 without one, and then each input's rank and sizes.
  std::optional<Refusal> bind(const int64_t *shapes, int64_t words, int64_t *sizes) const;

  /// Computes the sizes of a later stage, whose dims are set. Throws if they fail a guard.
  void enter(int64_t stage, int64_t *sizes) const;

  /// Throws if a kernel has noted an index that was out of range.
  void checkStatus(const int32_t *words) const;

  Header header;
  std::vector<Output> outputs;
  std::vector<Entry> entries;
  std::vector<Operand> operands;
  std::vector<Step> steps;
  std::vector<Stage> stages;
  std::vector<BlockSizes> blocks;
  std::vector<Loop> loops;
  std::vector<Transfer> transfers;

private:
  /// Text, then the size in a slot unless that is negative.
  struct Piece {
    std::string text;
    Slot slot;
  };

  struct IndexCheck {
    int64_t word, code;
    std::string message;
  };

  void checkInstructions() const;
  void checkOperands() const;
  void checkSteps() const;
  void checkStages() const;
  std::optional<Refusal> evaluate(int64_t stage, const int64_t *shapes, int64_t words,
                                  int64_t *sizes) const;
  Refusal refuse(int64_t guard, const int64_t *sizes, int64_t knownSlots) const;

  std::vector<Instruction> instructions;
  std::vector<Slot> schedule;
  std::vector<Guard> guards;
  std::vector<Piece> pieces;
  std::vector<IndexCheck> indexChecks;
};

} // namespace berth

#endif
