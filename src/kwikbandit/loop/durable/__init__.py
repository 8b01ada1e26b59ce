"""`DurableBandit`, whose decisions, rewards and model live in a database.

`facade` assembles the class from one mixin for each job, and `base` holds what they share. To follow a
decision or a reward, start at `deciding`.
"""

from kwikbandit.loop.durable.facade import DurableBandit

__all__ = ["DurableBandit"]
