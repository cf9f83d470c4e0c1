"""Process control: workers, signals and stalls."""
