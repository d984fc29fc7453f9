"""`sonant serve`: thin adapters from several protocols to one engine."""
