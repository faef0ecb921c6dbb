// An invitation: one line of text that lets a PC or a user into a grid. It is a secret.
#pragma once

#include "protocol/trust.hpp"

namespace warmgrid {

std::string invitation_text(const Credentials& invitation);
// Passes over white space and quotes, which mail and chat programs add. Throws an input Error that does not
// repeat the text.
Credentials read_invitation(std::string_view text);

}  // namespace warmgrid
