#include "common/os/hang_up.h"

#include <sys/socket.h>

namespace weightd::os {

void HangUp(const Connection& connection) { shutdown(connection.handle().get(), SHUT_RDWR); }

}  // namespace weightd::os
