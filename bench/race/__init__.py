"""Races frit against its peers. `bench/run` sets them up and starts this."""
