// Reads PTX. It checks only what running needs: ptxas is the judge of the rest.
#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "models/cuda/ptx.h"

namespace polyrail::test::cuda::ptx {
namespace {

constexpr std::uint64_t junk = 0xdead'beef'0bad'f00d;

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { take(); }

  [[nodiscard]] const std::string& next() const { return next_; }
  [[nodiscard]] int line() const { return line_; }

  std::string take() {
    skip_blanks();
    const auto in_word = [](char c) {
      return std::isalnum(c) != 0 || std::string_view("._%$").find(c) != std::string_view::npos;
    };
    std::size_t size = 0;
    while (size < rest_.size() && (in_word(rest_[size]) || rest_.substr(size, 2) == "::")) {
      size += rest_[size] == ':' ? 2 : 1;
    }
    std::string token(rest_.substr(0, std::max<std::size_t>(size, 1)));
    rest_.remove_prefix(token.size());
    return std::exchange(next_, std::move(token));
  }
  bool skip(std::string_view token) { return next_ == token && !take().empty(); }
  void expect(const std::string& token) {
    if (!skip(token)) fail("expected " + token + " before " + next_);
  }
  std::int64_t number() {
    const bool negative = skip("-");
    if (std::isdigit(next_[0]) == 0) fail("expected a number before " + next_);
    const std::uint64_t value = std::stoull(take(), nullptr, 0);
    return static_cast<std::int64_t>(negative ? -value : value);
  }
  [[noreturn]] void fail(const std::string& why) const {
    throw Error("line " + std::to_string(line_) + ": " + why);
  }

 private:
  void skip_blanks() {
    while (!rest_.empty()) {
      std::size_t size = std::isspace(rest_[0]) != 0 ? 1 : 0;
      if (rest_.starts_with("//")) size = std::min(rest_.find('\n'), rest_.size());
      if (rest_.starts_with("/*")) size = std::min(rest_.find("*/"), rest_.size() - 2) + 2;
      if (size == 0) return;
      line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
      rest_.remove_prefix(size);
    }
  }

  std::string_view rest_;
  std::string next_;
  int line_ = 1;
};

// No bits if the word is not a type.
Type type_named(const std::string& word) {
  if (word == "pred") return {.bits = 1};
  for (std::uint8_t bits = 8; bits <= 64; bits *= 2) {
    for (const char kind : {'b', 'u', 's'}) {
      if (word == kind + std::to_string(bits)) return {.bits = bits, .is_signed = kind == 's'};
    }
  }
  return {};
}

// clang-format off
const std::map<std::string, Opcode> opcodes{
    {"mov", Opcode::move}, {"cvta", Opcode::move}, {"cvt", Opcode::convert}, {"add", Opcode::add},
    {"sub", Opcode::subtract}, {"mul", Opcode::multiply}, {"mad", Opcode::multiply},
    {"div", Opcode::divide}, {"rem", Opcode::remainder}, {"min", Opcode::minimum},
    {"max", Opcode::maximum}, {"neg", Opcode::negate}, {"and", Opcode::bit_and},
    {"or", Opcode::bit_or}, {"xor", Opcode::bit_xor}, {"not", Opcode::bit_not},
    {"shl", Opcode::shift_left}, {"shr", Opcode::shift_right}, {"setp", Opcode::compare},
    {"selp", Opcode::select}, {"bra", Opcode::branch}, {"ret", Opcode::finish},
    {"exit", Opcode::finish}, {"membar", Opcode::fence}, {"ld", Opcode::load},
    {"st", Opcode::store}};
const std::map<std::string, std::array<bool, 3>> comparisons{
    {"eq", {false, true, false}}, {"ne", {true, false, true}},
    {"lt", {true, false, false}}, {"lo", {true, false, false}},
    {"le", {true, true, false}}, {"ls", {true, true, false}},
    {"gt", {false, false, true}}, {"hi", {false, false, true}},
    {"ge", {false, true, true}}, {"hs", {false, true, true}}};
// These bear only on caches, or on speed.
constexpr std::array<std::string_view, 14> harmless{
    "global", "to", "uni", "nc", "ca", "cg", "cs", "cv", "lu", "wb", "wt", "volatile", "gl", "sys"};
// clang-format on

class KernelReader {
 public:
  explicit KernelReader(Tokens& tokens) : tokens_(tokens) {
    kernel_.slots.resize(first_free_slot);
    kernel_.slots[always] = 1;
    for (const auto& [name, first] : {std::pair{"%tid.", thread_index},
                                      {"%ntid.", block_size},
                                      {"%ctaid.", block_index},
                                      {"%nctaid.", grid_size}}) {
      for (int i = 0; i < 3; ++i)
        slots_[std::string(name) + "xyz"[i]] = static_cast<Slot>(first + i);
    }
    slots_["%laneid"] = lane;
  }

  Kernel read() {
    kernel_.name = tokens_.take();
    tokens_.expect("(");
    for (; !tokens_.skip(")"); tokens_.skip(",")) read_parameter();
    while (!tokens_.skip("{")) read_bound();
    while (!tokens_.skip("}")) read_statement();
    kernel_.code.push_back({.opcode = Opcode::finish});
    for (const auto& [index, label] : branches_) kernel_.code[index].offset = find(labels_, label);
    return std::move(kernel_);
  }

 private:
  template <typename Value>
  Value find(const std::map<std::string, Value>& table, const std::string& name) const {
    const auto found = table.find(name);
    if (found == table.end()) tokens_.fail(name + " is undeclared, or not modelled");
    return found->second;
  }

  Type read_type() {
    const std::string word = tokens_.take();
    const Type type = word.empty() ? Type{} : type_named(word.substr(1));
    if (type.bits == 0) tokens_.fail("the type " + word + " is not modelled");
    return type;
  }

  void read_parameter() {
    tokens_.expect(".param");
    std::size_t alignment = tokens_.skip(".align") ? tokens_.number() : 0;
    std::size_t size = read_type().bits / 8;
    if (alignment == 0) alignment = size;
    const std::size_t offset = (kernel_.parameter_bytes + alignment - 1) / alignment * alignment;
    parameters_[tokens_.take()] = static_cast<std::int64_t>(offset);
    if (tokens_.skip("[")) {
      size *= tokens_.number();
      tokens_.expect("]");
    }
    kernel_.parameters.push_back({offset, size});
    kernel_.parameter_bytes = offset + size;
  }

  void read_bound() {
    const std::string directive = tokens_.take();
    std::size_t product = tokens_.number();
    while (tokens_.skip(",")) product *= tokens_.number();
    if (directive == ".maxntid" || directive == ".reqntid") kernel_.most_threads = product;
  }

  Slot add_slot(std::uint64_t value) {
    kernel_.slots.push_back(value);
    return static_cast<Slot>(kernel_.slots.size() - 1);
  }

  void read_registers() {
    read_type();
    do {
      const std::string name = tokens_.take();
      if (!tokens_.skip("<")) {
        slots_[name] = add_slot(junk);
        continue;
      }
      for (auto i = tokens_.number(); i-- != 0;) slots_[name + std::to_string(i)] = add_slot(junk);
      tokens_.expect(">");
    } while (tokens_.skip(","));
  }

  void read_statement() {
    Instruction instruction{.line = tokens_.line()};
    if (tokens_.skip("@")) {
      instruction.negated = tokens_.skip("!");
      instruction.guard = read_operand();
    }
    const std::string word = tokens_.take();
    if (tokens_.skip(":")) {
      labels_[word] = std::ssize(kernel_.code);
      return;
    }
    if (word == ".reg") {
      read_registers();
    } else if (word == ".pragma") {
      while (!tokens_.next().empty() && tokens_.next() != ";") tokens_.take();
    } else {
      decode(word, instruction);
      read_operands(instruction);
      kernel_.code.push_back(instruction);
    }
    tokens_.expect(";");
  }

  void decode(const std::string& word, Instruction& instruction) const {
    std::size_t dot = word.find('.');
    instruction.opcode = find(opcodes, word.substr(0, dot));
    bool wide = false;
    while (dot != std::string::npos) {
      const std::size_t start = dot + 1;
      dot = word.find('.', start);
      const std::string part = word.substr(start, dot - start);
      if (const Type type = type_named(part); type.bits != 0) {
        if (instruction.result.bits == 0) instruction.result = type;
        instruction.type = type;
      } else if (instruction.opcode == Opcode::compare) {
        instruction.holds_if = find(comparisons, part);
      } else if (instruction.opcode == Opcode::multiply && (part == "lo" || part == "wide")) {
        wide = part == "wide";
      } else if (instruction.opcode == Opcode::load && part == "param") {
        instruction.opcode = Opcode::load_parameter;
      } else if (part == "v2" || part == "v4") {
        instruction.elements = part == "v2" ? 2 : 4;
      } else if (std::ranges::count(harmless, part) == 0 && part.find("::") != 2) {
        tokens_.fail(word + " is not modelled");
      }
    }
    if (wide) instruction.result.bits *= 2;
  }

  Slot read_operand() {
    if (tokens_.next() == "-" || std::isdigit(tokens_.next()[0]) != 0) {
      return add_slot(tokens_.number());
    }
    return find(slots_, tokens_.take());
  }

  void read_address(Instruction& instruction) {
    if (instruction.opcode == Opcode::load_parameter) {
      instruction.offset = find(parameters_, tokens_.take());
    } else {
      instruction.address = read_operand();
    }
    if (tokens_.skip("+")) instruction.offset += tokens_.number();
    tokens_.expect("]");
  }

  void read_operands(Instruction& instruction) {
    if (instruction.opcode == Opcode::branch) {
      branches_.emplace_back(kernel_.code.size(), tokens_.take());
      return;
    }
    for (std::size_t count = 0; tokens_.next() != ";"; tokens_.skip(",")) {
      if (tokens_.skip("[")) {
        read_address(instruction);
      } else {
        if (instruction.elements != 1) tokens_.skip("{");
        instruction.slots.at(count++) = read_operand();
        if (instruction.elements != 1) tokens_.skip("}");
      }
    }
  }

  Tokens& tokens_;
  Kernel kernel_;
  std::map<std::string, Slot> slots_;
  std::map<std::string, std::int64_t> parameters_;
  std::map<std::string, std::int64_t> labels_;
  std::vector<std::pair<std::size_t, std::string>> branches_;
};

}  // namespace

std::vector<Kernel> parse(std::string_view text) {
  Tokens tokens(text);
  for (const char* directive : {".version", ".target", ".address_size"}) {
    tokens.expect(directive);
    tokens.take();
  }
  std::vector<Kernel> kernels;
  while (!tokens.next().empty()) {
    tokens.skip(".visible");
    tokens.expect(".entry");
    kernels.push_back(KernelReader(tokens).read());
  }
  return kernels;
}

}  // namespace polyrail::test::cuda::ptx
