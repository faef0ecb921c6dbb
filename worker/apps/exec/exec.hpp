// What a driver and the exec app exchange. Its operation "run" takes the command from the grant's code.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "warmgrid/codec.hpp"

namespace warmgrid::exec {

struct Output {
  int status = 0;  // 0, or 1 from a command that wrote nothing to stderr; any other end is a task error
  std::string out;
  std::string err_tail;  // the last 2 KiB
};

// The grant's code for a command: each argument followed by a NUL.
inline std::string pack_command(const std::vector<std::string>& arguments) {
  std::string code;
  for (const std::string& argument : arguments) {
    if (argument.find('\0') != std::string::npos) {
      throw std::invalid_argument("a command's argument cannot contain a NUL byte");
    }
    code.append(argument).push_back('\0');
  }
  return code;
}

}  // namespace warmgrid::exec

template <>
struct warmgrid::Codec<warmgrid::exec::Output> {
  static void write(ValueWriter& out, const exec::Output& output) {
    out.put(output.status, output.err_tail, output.out);
  }
  static exec::Output read(ValueReader& in) {
    exec::Output output;
    output.status = in.get<int>();
    output.err_tail = in.get<std::string>();
    output.out = in.get<std::string>();
    return output;
  }
};
