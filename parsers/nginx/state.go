package nginx

import (
	"retry-exporter/parsers"
)

// storedAddress is one entry of poolTable.observed in a checkpoint.
type storedAddress struct {
	Address          []byte `json:"address"`
	Pool             []byte `json:"pool"`
	PreviousPool     []byte `json:"previous_pool"`
	LastSeen         int64  `json:"last_seen"`
	PreviousLastSeen int64  `json:"previous_last_seen"`
}

func (j *joiner) bindState(addresses *[]storedAddress) parsers.StoredFields {
	return parsers.StoredFields{parsers.BindField("now", &j.table.now), parsers.BindField("addresses", addresses)}
}

func (j *joiner) SaveState(parsers.RedactPathFunc) ([]byte, error) {
	var addresses []storedAddress
	for address, m := range j.table.observed {
		addresses = append(addresses, storedAddress{[]byte(address), m.pool, m.previousPool, m.lastSeen, m.previousLastSeen})
	}
	return j.bindState(&addresses).Marshal()
}

func (j *joiner) RestoreState(state []byte) error {
	var addresses []storedAddress
	if err := j.bindState(&addresses).Unmarshal(state); err != nil {
		return err
	}
	for _, a := range addresses {
		j.table.observed[string(a.Address)] = &poolMembership{a.Pool, a.PreviousPool, a.LastSeen, a.PreviousLastSeen}
	}
	return nil
}
