"""From pods that fit nowhere to raised floors. Start at `plan.plan_scale_up`."""
