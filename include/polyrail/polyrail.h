// The whole public API.
#pragma once

#include <polyrail/address.h>
#include <polyrail/config.h>
#include <polyrail/context.h>
#include <polyrail/datagram.h>
#include <polyrail/endpoint.h>
#include <polyrail/insight.h>
#include <polyrail/log.h>
#include <polyrail/operation.h>
#include <polyrail/region.h>
#include <polyrail/status.h>
#include <polyrail/transfer.h>
