"""The whole product on recorded traces."""
