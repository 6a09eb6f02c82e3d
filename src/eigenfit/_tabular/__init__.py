"""What every fit of a raw table needs, whichever function it fits: Auto's or an additive one."""
