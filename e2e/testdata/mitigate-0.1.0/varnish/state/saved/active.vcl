vcl 4.1;
sub vcl_hash { set req.grace = 1y; }
sub vcl_backend_fetch { if (bereq.is_bgfetch) { return (abandon); } }

backend app { .host = "192.0.2.21"; .port = "8080"; .max_connections = 8; }
sub vcl_backend_error { return (retry); }

