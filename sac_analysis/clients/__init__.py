"""What is known of each client, a file a vendor. `registry` lists them."""
