CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, delivered_on TEXT);
CREATE TABLE IF NOT EXISTS items (
    order_id TEXT, name TEXT, quantity INTEGER NOT NULL, unit_cents INTEGER NOT NULL, PRIMARY KEY (order_id, name)
);
CREATE TABLE IF NOT EXISTS refunds (
    number INTEGER PRIMARY KEY, order_id TEXT UNIQUE NOT NULL, cents INTEGER NOT NULL, reason TEXT NOT NULL
);

-- Made-up sample data.
INSERT OR IGNORE INTO orders VALUES
    ('A123', 'Corner Cafe', date('now', '-6 days')),
    ('A124', 'Corner Cafe', NULL),
    ('B200', 'Harbour Hostel', date('now', '-75 days'));
INSERT OR IGNORE INTO items VALUES
    ('A123', 'kettle', 1, 4900),
    ('A123', 'mug', 4, 650),
    ('A124', 'coffee grinder', 1, 8900),
    ('B200', 'toaster', 2, 3500);
