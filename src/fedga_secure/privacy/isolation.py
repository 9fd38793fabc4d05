"""Moved to learning/private/."""

from fedga_secure.learning.private.isolation import forgetting as forgetting
from fedga_secure.learning.private.isolation import stand_in as stand_in
