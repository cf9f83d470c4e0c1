"""The parts that every algorithm shares: batches, schedules, the optimiser step, replay."""
