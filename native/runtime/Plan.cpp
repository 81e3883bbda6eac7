// Reads a plan, and checks that following its indices is safe.

#include "Plan.h"

namespace berth {
namespace {

struct StoredPiece {
  Range text;
  Slot slot;
};

struct StoredEntry {
  Range symbol;
  Slot grid[3];
};

struct StoredIndexCheck {
  int64_t word, code;
  Range message;
};

struct StoredTransfer {
  int64_t block;
  Slot nbytes;
  Range message;
};

} // namespace

Plan::Plan(std::string_view tables) {
  TableReader reader(tables);
  header = reader.only<Header>();
  instructions = reader.table<Instruction>();
  guards = reader.table<Guard>();
  for (const StoredPiece &piece : reader.table<StoredPiece>())
    pieces.push_back({std::string(reader.text(piece.text)), piece.slot});
  outputs = reader.table<Output>();
  for (const auto &[symbol, grid] : reader.table<StoredEntry>())
    entries.push_back({std::string(reader.text(symbol)), {grid[0], grid[1], grid[2]}});
  operands = reader.table<Operand>();
  steps = reader.table<Step>();
  for (const auto &[word, code, message] : reader.table<StoredIndexCheck>())
    indexChecks.push_back({word, code, std::string(reader.text(message))});
  schedule = reader.table<Slot>();
  stages = reader.table<Stage>();
  blocks = reader.table<BlockSizes>();
  loops = reader.table<Loop>();
  for (const auto &[block, nbytes, message] : reader.table<StoredTransfer>())
    transfers.push_back({block, nbytes, std::string(reader.text(message))});

  expect(header.inputs >= 0 && header.weights >= 0 && isIndex(header.statusWords, INT32_MAX) &&
             isIndex(header.arenaBytes, slots()) && isIndex(header.threadScratchBytes, slots()) &&
             isWithin(header.kernelSizes, slots()) && isIndex(header.overflowGuard, guards.size()),
         "header");
  for (const Guard &guard : guards)
    expect(isWithin(guard.message, pieces.size()), "guard");
  for (const Output &output : outputs)
    expect(isIndex(output.nbytes, slots()) && isWithin(output.shape, slots()) &&
               output.block < int64_t(blocks.size()),
           "output");
  for (const Entry &entry : entries)
    for (Slot extent : entry.grid)
      expect(isIndex(extent, slots()), "grid");
  for (const IndexCheck &check : indexChecks)
    expect(isIndex(check.word, header.statusWords), "status word");
  checkInstructions();
  checkOperands();
  checkStages();
  checkSteps();
}

void Plan::checkInstructions() const {
  using Kind = Instruction::Kind;
  auto isValid = [&](const Instruction &instruction, Slot own) {
    switch (instruction.kind) {
    case Kind::Constant:
    case Kind::Shape:
    case Kind::Late:
      return true;
    case Kind::Copy:
    case Kind::Scale:
      return isIndex(instruction.left, own);
    case Kind::Add:
    case Kind::Multiply:
    case Kind::FloorDivide:
    case Kind::Minimum:
    case Kind::Maximum:
      return isIndex(instruction.left, own) && isIndex(instruction.right, own);
    case Kind::ExpectZero:
    case Kind::ExpectNotNegative:
      return isIndex(instruction.left, own) && isIndex(instruction.right, guards.size());
    }
    return false;
  };
  for (Slot slot = 0; slot < slots(); ++slot)
    expect(isValid(instructions[slot], slot), "instruction");
}

void Plan::checkOperands() const {
  auto count = [&](Space space) -> int64_t {
    switch (space) {
    case Space::Input:
      return header.inputs;
    case Space::Output:
      return outputs.size();
    case Space::Weight:
      return header.weights;
    case Space::Arena:
    case Space::Status:
    case Space::Sizes:
      return 1;
    case Space::Block:
      return blocks.size();
    }
    return 0;
  };
  for (const auto &[space, index, offset] : operands)
    expect(isIndex(index, count(space)) && isIndex(offset, slots()), "operand");
}

void Plan::checkStages() const {
  expect(!stages.empty(), "stage");
  for (Slot slot : schedule)
    expect(isIndex(slot, slots()), "schedule");
  for (const Stage &stage : stages)
    expect(isWithin(stage.schedule, schedule.size()) && isWithin(stage.dims, slots()), "stage");
  for (const BlockSizes &block : blocks)
    expect(isIndex(block.nbytes, slots()) && isIndex(block.threadScratchBytes, slots()), "block");
  for (const Loop &loop : loops)
    expect(isIndex(loop.stage, stages.size()) && stages[loop.stage].dims.count == 1 &&
               isIndex(loop.trips, slots()) && isIndex(loop.exit, steps.size() + 1),
           "loop");
  for (const Transfer &transfer : transfers)
    expect(isIndex(transfer.block, blocks.size()) && isIndex(transfer.nbytes, slots()), "transfer");
}

void Plan::checkSteps() const {
  auto isValid = [&](const Step &step) {
    switch (step.kind) {
    case Step::Kind::Call:
      return isIndex(step.target, entries.size());
    case Step::Kind::CallWithScratch:
      return isIndex(step.target, entries.size()) && step.operands.count > 0;
    case Step::Kind::Jump:
      return isIndex(step.target, steps.size() + 1);
    case Step::Kind::JumpIfZero:
      return isIndex(step.target, steps.size() + 1) && step.operands.count == 1;
    case Step::Kind::Measure:
      return isIndex(step.target, stages.size()) &&
             step.operands.count == stages[step.target].dims.count;
    case Step::Kind::Reserve:
      return isIndex(step.target, blocks.size());
    case Step::Kind::BeginLoop:
    case Step::Kind::NextTrip:
      return isIndex(step.target, loops.size());
    case Step::Kind::Put:
    case Step::Kind::Take:
      return isIndex(step.target, transfers.size()) && step.operands.count == 1;
    }
    return false;
  };
  for (const Step &step : steps)
    expect(isWithin(step.operands, operands.size()) && isValid(step), "step");
}

void Plan::checkStatus(const int32_t *words) const {
  for (const IndexCheck &check : indexChecks)
    if (words[check.word] == check.code)
      throw Failure{BERTH_INPUT_ERROR, check.message};
}

} // namespace berth
